"""Records of which plans computed a response, and why two responses differ."""

"""Where drafts come from, and how many to make. No choice here can change a reply."""

"""What the commands that a person sits at share, and `samebit chat`'s parts."""

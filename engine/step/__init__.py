"""One step: admit and pack sequences, write the table, launch, collect and commit."""

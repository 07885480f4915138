"""How fast files load. The table is in this folder's README, and docs/files.md quotes it."""

"""Any input in one checked form."""

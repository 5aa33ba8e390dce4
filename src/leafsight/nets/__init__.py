"""Networks and their losses, as plain torch modules."""

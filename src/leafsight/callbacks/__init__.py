"""Lightning callbacks, thin over `leafsight.methods`."""

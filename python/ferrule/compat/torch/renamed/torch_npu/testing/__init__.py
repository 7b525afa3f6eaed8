"""What tests written for Ascend import."""

"""Mining logs and job records."""

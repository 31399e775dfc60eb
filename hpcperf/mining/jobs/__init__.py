"""`mine jobs`: the kinds of job, which jobs fail, and what the failures cost."""

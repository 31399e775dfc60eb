"""What Nsight Systems exports."""

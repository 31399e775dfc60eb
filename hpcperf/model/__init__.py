"""What every layer shares: shapes, metrics, units, times, notes, results and errors."""

"""Every pass over the rows, as sums that add up across partitions. Nothing here knows a prior."""

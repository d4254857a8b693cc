"""What turnwatch concludes from a transcript. Pure: no I/O and no clock."""

"""Policy files, rules and the tier engine."""

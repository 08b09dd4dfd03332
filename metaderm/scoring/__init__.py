"""From predictions to metrics and intervals. No torch."""

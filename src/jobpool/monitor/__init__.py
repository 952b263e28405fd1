"""What operators see of a pool: status, health, metrics, and the autoscaler that acts on them."""

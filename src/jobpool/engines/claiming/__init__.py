"""What the engines that hold `Claims` share: the loop, prefetch, heartbeats and recovery."""

"""The chaos run: two pools under random faults, then an audit. docs/chaos.md has the method."""

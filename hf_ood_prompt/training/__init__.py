"""What the trainers of all detectors share."""

"""These modules hold `doctor`'s checks. No check stops another, so that one run lists every problem."""

"""TuSimple, and any frames labelled in its format."""

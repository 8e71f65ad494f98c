"""The parts that several of the published methods use."""

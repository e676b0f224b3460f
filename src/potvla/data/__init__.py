"""LeRobot data sets with depth, and the token sidecars that go with them."""

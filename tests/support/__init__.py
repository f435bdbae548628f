"""What the tests share: real data, and stand-ins for what needs a Jetson."""

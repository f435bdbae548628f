"""Says what to change next. The rules read only a sample's rows, so they need no raw report."""

"""What people look at: diagrams, and the frame of HTML pages."""

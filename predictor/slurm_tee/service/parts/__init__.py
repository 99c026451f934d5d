"""One module for each thing that the service does. Each has `install(service)`."""

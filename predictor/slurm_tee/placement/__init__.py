"""Works out, ahead of time, everything that the submit filter needs to choose a partition."""

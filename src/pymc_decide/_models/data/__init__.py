"""From training rows to the statistics that every posterior rests on."""

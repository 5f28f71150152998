"""The command line, the client, training and evaluation."""

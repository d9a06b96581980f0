"""What a job is, and training one. The client, the front end and the workers share this; it knows no Ray or gRPC."""

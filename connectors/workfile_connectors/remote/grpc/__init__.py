"""gRPC calls, from a .proto file that is compiled at use."""

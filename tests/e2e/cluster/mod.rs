//! Kubernetes. `make test` leaves out `slow` and `service`, which `make test-cluster` runs too.

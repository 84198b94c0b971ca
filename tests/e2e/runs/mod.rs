//! Long work: durable runs, the queue, goals, isolation and the live view.

"""The ways to supply a method: a function, a matrix, embeddings, a classifier, a hit table or a program."""

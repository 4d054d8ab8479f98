"""Per-domain vectors: conversion of arrays and tensors, file readers, pooling and the cache."""

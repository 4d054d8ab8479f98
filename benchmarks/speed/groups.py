"""The groups of cases. Each takes a `Workload` and yields `Case`s, through the public interfaces only."""

from . import features, models, reports, scorers, tables

GROUPS = {
    "dense": scorers.iter_dense_cases,
    "embeddings": scorers.iter_embedding_cases,
    "functions": scorers.iter_function_cases,
    "workers": scorers.iter_worker_cases,
    "tables": tables.iter_blast_cases,
    "formats": tables.iter_format_cases,
    "tenfold": tables.iter_tenfold_cases,
    "libraries": tables.iter_library_cases,
    "vector-files": models.iter_vector_file_cases,
    "classifiers": models.iter_classifier_cases,
    "splits": models.iter_split_cases,
    "archives": models.iter_archive_cases,
    "pytest": reports.iter_pytest_cases,
    "reports": reports.iter_report_cases,
    "inputs": features.iter_input_cases,
    "comparisons": features.iter_comparison_cases,
}

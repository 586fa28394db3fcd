"""Data sets. Each module offers `Config`, `Dataset`, `BatchGenerator`, `PatientBatchIterator`,
`get_train_generators` and `get_test_generator`.
"""

"""`mms.utils.mxnet`. Arrays are MXNet's NDArrays."""

"""A ServeModel: any Python object, whose methods are the API. ML-Chain's projects are of this style."""

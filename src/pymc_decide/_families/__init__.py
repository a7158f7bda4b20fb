"""The kinds of model, each with its prior, closed form, sampler, PyMC graph and saved form."""

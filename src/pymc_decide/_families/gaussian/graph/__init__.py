"""The PyMC graphs and their sampling. Importing a module from here imports PyMC."""

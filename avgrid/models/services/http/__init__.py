"""Services that are called by plain HTTP: any, through a template, and four makers' recognisers."""

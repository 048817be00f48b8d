"""Files and frames in, one typed log out. Ids become integers here, once."""

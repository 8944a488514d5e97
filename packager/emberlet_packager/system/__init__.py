"""A model's `system_packages`: programs and libraries from conda-forge, for an image and for this machine."""

"""What `import playhead` offers where several packages meet: runs, training and scikit-learn."""

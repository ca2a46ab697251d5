"""One linear SVM for each class, with hard negative mining."""

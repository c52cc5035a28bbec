"""A scikit-learn pipeline, with a search over the reducer and its size."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

import torchreduce as tr

x, y = load_digits(return_X_y=True)
pipeline = Pipeline([("reduce", tr.PCA()), ("classify", KNeighborsClassifier())])
grid = {"reduce": [tr.PCA(), tr.KernelPCA()], "reduce__n_components": [2, 20]}
search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(x, y)
worst = search.cv_results_["mean_test_score"].min()
print(f"Accuracy runs from {worst:.2f} to {search.best_score_:.2f}, the best with", search.best_estimator_[0])

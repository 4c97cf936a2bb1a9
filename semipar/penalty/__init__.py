"""The rules that choose the penalty level of the Lasso, the group Lasso and the probit Lasso."""

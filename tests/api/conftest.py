from tests.support.arrays import quick_learner as quick_learner

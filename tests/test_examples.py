from support import REPOSITORY, python


def test_training_through_the_cluster_lowers_the_loss():
    assert "The loss fell: " in python(REPOSITORY / "examples/train.py", "--epochs", "3")


def test_a_killed_worker_ends_with_the_weights_of_the_unbroken_run():
    output = python(REPOSITORY / "examples/resume.py")
    assert "A worker was killed: True. The weights equal the unbroken run's: True." in output

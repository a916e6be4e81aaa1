"""The manual's recipe for Keras. Run as a script, this file writes a model's step."""

import os
import subprocess
import sys


def write_step(folder):
    import keras
    import tensorflow as tf
    from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceStrategy

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    # This is MultiWorkerMirroredStrategy, with two replicas in one process.
    strategy = CollectiveAllReduceStrategy._from_local_devices(("/device:CPU:0", "/device:CPU:1"))
    with strategy.scope():
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(8), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.optimizer.build(model.trainable_variables)
    batch = tf.ones([2, 4]), tf.ones([2, 1])
    step = tf.function(lambda batch: strategy.run(model.train_step, [batch])).get_concrete_function(batch)
    tf.io.write_graph(step.graph, folder, "rank0.pb", as_text=False)


def test_a_keras_step_can_be_verified(tmp_path):
    quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}
    subprocess.run([sys.executable, __file__, tmp_path], env=quiet, timeout=240, check=True)
    command = [os.environ["SERIALIZE"], "verify", tmp_path]
    report = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert report.startswith("safe")
    assert "2 communicating ops" in report


if __name__ == "__main__":
    write_step(sys.argv[1])

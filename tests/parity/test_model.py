import numpy as np
import pytest


@pytest.mark.network
def test_a_pretrained_network_sees_what_it_sees_with_dali(both, real_data):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    lines = [line.split() for line in (real_data / "imagenet-sample.txt").read_text().splitlines()]
    paths = [next(real_data.glob(f"**/{path}")) for path, _ in lines]

    def validation(fn, types, files):
        images = fn.resize(fn.decoders.image(files), resize_shorter=256)
        mean, std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
        return fn.crop_mirror_normalize(images, crop=(224, 224), mean=mean, std=std)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.inference_mode():
        ours, theirs = (
            torch.cat([model(part).argmax(1) for part in torch.tensor(np.array(images)).split(25)])
            for images in both(validation, paths)
        )
    agreement = (ours == theirs).float().mean()
    accuracy = (ours == torch.tensor([int(label) for _, label in lines])).float().mean()
    print(f"agreement {agreement:.1%}, accuracy {accuracy:.1%}")
    assert agreement >= 0.98
    assert accuracy >= 0.7

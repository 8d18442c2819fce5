"""Three generated classes, and classifiers trained on them."""

from tests.generated_images import create_classifier, generate_image

CLASS_SEEDS = {"ant": 0, "bee": 1, "cat": 2}


def generate_classes(*names, image_seeds=range(4)):
    return {name: [generate_image(CLASS_SEEDS[name], s) for s in image_seeds] for name in names}


def train_classifier(directory, *tasks, **options):
    model = create_classifier(directory, **options)
    for task in tasks:
        model.learn(task)
    return model

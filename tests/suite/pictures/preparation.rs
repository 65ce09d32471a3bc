//! `train`, `eval` and `predict` prepare pictures alike, as the checkpoint says.

use image::imageops::{self, FilterType};
use image::{GrayImage, Luma};
use mnist_gpu::internal::Dataset;
use mnist_gpu::{Backend, Config};
use mnist_gpu_kernels::reference::random::draw;
use rayon::prelude::*;

use super::{MODEL, jpeg, photographed, placed, test_digit};
use crate::support::{MNIST, Ran, Sandbox, png};

crate::tests! {
    Nothing: a_folder_of_photos_serves_as_well_as_idx, shapes_are_not_searched_for_digits, digits_are_framed_as_the_training_set_was,
        patterned_shapes_are_not_taken_for_strokes, a_small_drawing_off_centre_is_centred, a_checkpoint_without_a_record_says_so;
}

/// The share of a folder's pictures that `predict` reads as the name of their sub-folder.
fn share_predicted(sandbox: &Sandbox, model: &str, folder: &str) -> f64 {
    sandbox.succeeds(&format!("predict {model} {folder} --csv out.csv"));
    let table = sandbox.text("out.csv");
    let is_right = |line: &&str| line.split(['/', '\\']).next() == line.split(',').nth(1);
    table.lines().skip(1).filter(is_right).count() as f64 / (table.lines().count() - 1) as f64
}

fn accuracy(sandbox: &Sandbox, line: &str) -> f64 {
    sandbox.json(&format!("eval {line} --backend cpu"))[0]["accuracy"].as_f64().unwrap()
}

fn write_photos(sandbox: &Sandbox, folder: &str, samples: std::ops::Range<usize>) {
    samples.into_par_iter().for_each(|sample| {
        let photo = jpeg(&photographed(&placed(sample, [160, 120]), sample as u32), None);
        sandbox.write(&format!("{folder}/{}/{sample}.jpg", test_digit(sample).1), photo);
    });
}

fn a_folder_of_photos_serves_as_well_as_idx() {
    let (sandbox, all) = (Sandbox::new(), MNIST.test.as_ref().unwrap());
    write_photos(&sandbox, "photos/train", 5000..7000);
    write_photos(&sandbox, "photos/test", 7000..8000);
    sandbox.write_idx("idx/train", &all.select(5000..7000));
    sandbox.write_idx("idx/t10k", &all.select(7000..8000));
    let [photos, idx] = ["photos", "idx"].map(|data| {
        let line = format!("train --data {data} --backend cpu --hidden 256 --batch-size 64 --epochs 30 --validation 0 --out {data}-run");
        sandbox.json(&line)["test_accuracy"].as_f64().unwrap()
    });
    println!("{photos} from photos, {idx} from IDX");
    assert!(photos > idx - 0.01);
    assert_eq!(accuracy(&sandbox, "photos-run"), photos);
    for model in ["photos-run", "idx-run"] {
        let scored = accuracy(&sandbox, &format!("{model} --data photos/test"));
        assert!(scored > 0.9, "{model}: {scored}");
        assert_eq!(scored, share_predicted(&sandbox, model, "photos/test"), "{model}");
    }
    assert!(accuracy(&sandbox, "idx-run --data photos/test --prepare raw") < 0.3);
}

/// The class is where the square lies, which cropping would destroy.
fn shapes_are_not_searched_for_digits() {
    let sandbox = Sandbox::new();
    for sample in 0..80 {
        let (mut picture, class) = (GrayImage::new(40, 40), ["left", "right"][sample as usize % 2]);
        let corner = [sample % 2 * 20 + draw(sample, 0) % 8, draw(sample, 1) % 28];
        imageops::replace(
            &mut picture,
            &GrayImage::from_pixel(12, 12, Luma([220])),
            corner[0].into(),
            corner[1].into(),
        );
        sandbox.write(&format!("shapes/{class}/{sample}.png"), png(&picture, [40, 40]));
    }
    sandbox.succeeds("train --data shapes --backend cpu --hidden 16 --batch-size 8 --augment none --out run");
    imageops::resize(
        &image::open(sandbox.path("shapes/right/1.png")).unwrap(),
        200,
        200,
        FilterType::Nearest,
    )
    .save(sandbox.path("shapes/right/large.png"))
    .unwrap();
    assert_eq!(share_predicted(&sandbox, "run", "shapes"), 1.0);
    Ran::of(&mut sandbox.command("predict run shapes"))
        .expect(0, &["(--prepare raw), as the checkpoint says"]);
}

/// Like Fashion-MNIST's garments, these are centred, of one height, and full of edges.
fn patterned_shapes_are_not_taken_for_strokes() {
    let (sandbox, set) = (Sandbox::new(), MNIST.train.select(0..200));
    let cloth = |pixel: u32| {
        let is_inside = (6..22).contains(&(pixel % 28));
        if is_inside { 100 + (draw(7, pixel) % 156) as u8 } else { 0 }
    };
    let pixels = (0..set.pixels.len() as u32).map(cloth).collect::<Vec<_>>().into();
    sandbox.write_idx("cloth/train", &Dataset { pixels, ..set });
    sandbox.succeeds("train --data cloth --backend cpu --hidden 16 --epochs 1 --out run");
    write_photos(&sandbox, "photos", 0..1);
    Ran::of(&mut sandbox.command("predict run photos"))
        .expect(0, &["(--prepare raw), as the checkpoint says"]);
}

/// Like USPS's, these digits fill 16×16 pixels, and so are twice as bright as MNIST's.
fn digits_are_framed_as_the_training_set_was() {
    let (sandbox, set) = (Sandbox::new(), MNIST.train.select(0..8000));
    let cropped = |sample: usize| {
        let digit = GrayImage::from_raw(28, 28, set.image(sample).into()).unwrap();
        let top = digit.rows().position(|mut row| row.any(|pixel| pixel[0] > 0)).unwrap().min(8) as u32;
        let tight =
            imageops::resize(&*imageops::crop_imm(&digit, 4, top, 20, 20), 16, 16, FilterType::Triangle);
        tight.into_raw().into_iter().map(|grey| grey.saturating_add(grey / 4))
    };
    let usps = Dataset {
        pixels: (0..set.len()).flat_map(cropped).collect::<Vec<_>>().into(),
        size: [16, 16],
        ..set.clone()
    };
    assert!(usps.normalisation().mean > 0.25);
    sandbox.write_idx("usps/train", &usps);
    sandbox.succeeds("train --data usps --backend cpu --hidden 128 --batch-size 64 --out run");
    write_photos(&sandbox, "photos", 0..100);
    assert!(share_predicted(&sandbox, "run", "photos") >= 0.9);
}

fn a_small_drawing_off_centre_is_centred() {
    let sandbox = Sandbox::new();
    let is_read = |&sample: &usize| {
        let ((digit, label), mut canvas) = (test_digit(sample), GrayImage::new(28, 28));
        let [x, y] = [sample % 2, sample / 2 % 2].map(|side| side as i64 * 10 - 2);
        imageops::replace(&mut canvas, &imageops::resize(&digit, 22, 22, FilterType::Triangle), x, y);
        super::reading(&sandbox.write("drawing.png", png(&canvas, [28, 28]))) == label
    };
    let read = (0..100).filter(is_read).count();
    assert!(read >= 95, "{read}");
}

fn a_checkpoint_without_a_record_says_so() {
    let (sandbox, mut config) = (Sandbox::new(), Config::preset(mnist_gpu::Preset::Quick));
    (config.backend, config.limit, config.prepare) = (Backend::Cpu, Some(10_000), None);
    mnist_gpu::train(&config).unwrap().save(sandbox.path("old.safetensors")).unwrap();
    MODEL.save(sandbox.path("new.safetensors")).unwrap();
    write_photos(&sandbox, "photos", 0..4);
    for (model, phrase) in [("old", "the checkpoint does not say"), ("new", "as the checkpoint says")] {
        for line in
            [format!("predict {model}.safetensors photos"), format!("eval {model}.safetensors --data photos")]
        {
            Ran::of(&mut sandbox.command(&line)).expect(0, &["(--prepare digits)", phrase]);
        }
        assert_eq!(share_predicted(&sandbox, &format!("{model}.safetensors"), "photos"), 1.0);
    }
}
